"""L-CIL's driving task, its methods, its driver and its figures."""
