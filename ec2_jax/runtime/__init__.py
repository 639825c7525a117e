"""Devices, hosts, threads and progress."""
