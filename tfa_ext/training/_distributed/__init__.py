"""One run as a Reverb server, a learner and actors, each a process of its own."""
