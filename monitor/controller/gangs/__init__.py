"""Puts the pods of a gang, one distributed job, into groups that run the check `nccl-peers` together."""
