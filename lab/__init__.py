"""Throwaway clusters for the demo and the tests: soft-RoCE VMs and namespace nodes."""
