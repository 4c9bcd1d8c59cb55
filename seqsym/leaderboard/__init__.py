"""This package holds the leaderboard: its entries, their rules, its boards and its site."""
