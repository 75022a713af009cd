"""The controller that gives a Shoot the GPU Operator, and each GPU pool its driver."""
