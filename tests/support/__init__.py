"""What several tests share: references, cases and ways to run programs."""
