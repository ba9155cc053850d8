"""Readers, judges and policy tables for the hardware."""
