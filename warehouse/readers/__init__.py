"""Reads the price files that vendors, brokers and users' scripts export."""
