"""The requests of mqadmin, dashboards and txrocket's own tools."""
