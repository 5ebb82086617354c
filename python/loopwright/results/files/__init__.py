"""The CSV format of a saved run: its schema, migrations, writer and reader."""
