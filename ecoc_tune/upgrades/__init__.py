"""All that knows an older format. Stored data become current data once, as they are loaded."""
