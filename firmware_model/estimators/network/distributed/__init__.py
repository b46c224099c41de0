"""The leaderless stress tracker: each node fits its position to its neighbours' broadcasts."""
