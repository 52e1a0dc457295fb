"""Pictures of a layout, as text and as SVG."""
