"""The engine on C MuJoCo."""
