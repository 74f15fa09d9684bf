"""Byte sources: files, S3 objects, pipes and Kafka topics."""
