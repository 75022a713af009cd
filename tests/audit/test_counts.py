from pipeline.audit.hardware import reported_hardware_of


def test_a_capacity_of_1k_counts_as_a_thousand_time_slices():
    node = reported_hardware_of({"nvidia.com/gpu.replicas": "125"}, {"nvidia.com/gpu": "1k"})
    assert node.gpu_count == 8
    assert node.mig == "none"
