"""What stands in for PyTorch's DDP, FSDP and fully_shard."""
