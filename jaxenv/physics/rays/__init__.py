"""Where rays meet shapes: for cameras, rangefinders and touch sensors alike."""
