"""TFLite's file format."""
