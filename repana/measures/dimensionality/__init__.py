"""How many dimensions states use: near each point, and along one sequence."""
