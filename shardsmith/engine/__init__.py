"""What carries out any recipe: listing, planning, staging and the commit."""
