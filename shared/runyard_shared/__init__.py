"""What producers and workers share: the wire format and the Redis store. Not a public interface."""
