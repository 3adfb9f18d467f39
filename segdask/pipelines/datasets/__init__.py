"""Jobs on whole datasets: listing them with their labels, checking, ingesting and exporting."""
