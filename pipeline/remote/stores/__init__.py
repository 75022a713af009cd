"""Trees of published files: in a folder, on S3, on a web server or in a registry."""
