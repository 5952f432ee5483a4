"""What stays on the host: input checks, screening, and cutting a job into batches for devices."""
