"""The models that come with Amaranet."""
