"""Makes the extension's image, chart and registrations."""
