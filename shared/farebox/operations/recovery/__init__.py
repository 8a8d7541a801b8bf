"""Getting back what is kept outside the tables: logged events, failed batches and backups."""
