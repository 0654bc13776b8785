"""Makes training batches for SSD300, as the static data loader of Habana's trainer reads them."""
