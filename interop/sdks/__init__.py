"""Apache's gRPC SDKs for Java, Python and Node.js."""
