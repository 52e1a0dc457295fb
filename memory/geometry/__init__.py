"""Tags, the offset function, views and footprints: functions of plain tuples."""
