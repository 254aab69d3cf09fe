"""The defaults that the on-policy agents and their presets share. Needs no TensorFlow."""


class Shared:
    hidden_sizes = (64, 64)
    learning_rate = 1e-3
    learning_rate_steps = 3_000_000
    gamma = 0.99
    gae_lambda = 0.95
    entropy_regularization = 0.0
    value_loss_weight = 1.0
    critic_l2 = 0.0
    normalize_observations = True
    normalize_returns = True
    normalize_advantages = True


class Reinforce:
    gae_lambda = 1.0


class A2c:
    learning_rate = 7e-4
    entropy_regularization = 0.01
    value_loss_weight = 0.5
    normalize_advantages = False
    gradient_clipping = 0.5


class Ppo:
    learning_rate = 3e-4
    value_loss_weight = 0.25
    normalize_advantages = False
    gradient_clipping = 0.5
    num_epochs = 10
    minibatch_size = 64
    importance_ratio_clipping = 0.2


class NaturalGradient:
    damping = 0.1
    cg_iterations = 10
    fisher_ratio = 1.0
    critic_iterations = 20
    value_memory = 1
    shuffle_value_memory = True


class Npg:
    step_size = 0.1


class Trpo:
    max_kl = 0.01
    max_backtracks = 10
    backtrack_ratio = 0.8
