"""What a plugin implements, and how the framework finds it."""
