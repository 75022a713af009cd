"""The controller that writes the user data of nodes with an image of gpubake's."""
