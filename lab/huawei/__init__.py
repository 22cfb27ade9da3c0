"""A stand-in for Auto Scaling, ECS and Cloud Eye: HTTP over the simulated group of tests.simulation.cloud."""
