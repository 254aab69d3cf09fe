"""The agents that learn a policy from fresh rollouts."""
