"""Clusters whose nodes run real kubelets. docs/lab.md says what is real in them."""
