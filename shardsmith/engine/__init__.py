"""Carries out any recipe: the listing, the planning, the staging and the commit."""
