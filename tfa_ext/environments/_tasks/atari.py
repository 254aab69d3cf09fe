"""The usual protocol and networks for EnvPool's Atari games.

EnvPool itself skips 4 frames, stacks 4 grey ones of 84 x 84, starts with up to 30 idle steps and
cuts a game at 108,000 frames. The default encoder gives those the convolutions of Mnih et al.
"""

from typing import Any

from tfa_ext.environments._description import Task

# Listed here, since the commands read a task's settings before they load any simulator.
_GAMES = """
    Adventure AirRaid Alien Amidar Assault Asterix Asteroids Atlantis Atlantis2 Backgammon
    BankHeist BasicMath BattleZone BeamRider Berzerk Blackjack Bowling Boxing Breakout Carnival
    Casino Centipede ChopperCommand CrazyClimber Crossbow Darkchambers Defender DemonAttack
    DonkeyKong DoubleDunk Earthworld ElevatorAction Enduro Entombed Et FishingDerby FlagCapture
    Freeway Frogger Frostbite Galaxian Gopher Gravitar Hangman HauntedHouse Hero HumanCannonball
    IceHockey Jamesbond JourneyEscape Kaboom Kangaroo KeystoneKapers KingKong Klax Koolaid Krull
    KungFuMaster LaserGates LostLuggage MarioBros MiniatureGolf MontezumaRevenge MrDo MsPacman
    NameThisGame Othello Pacman Phoenix Pitfall Pitfall2 Pong Pooyan PrivateEye Qbert Riverraid
    RoadRunner Robotank Seaquest SirLancelot Skiing Solaris SpaceInvaders SpaceWar StarGunner
    Superman Surround Tennis Tetris TicTacToe3d TimePilot Trondead Turmoil Tutankham UpNDown
    Venture VideoCheckers VideoChess VideoCube VideoPinball WizardOfWor WordZapper YarsRevenge
    Zaxxon
"""
NAMES = frozenset(f"{prefix}{game}-v5" for game in _GAMES.split() for prefix in ("", "envpool/"))

_PROTOCOL: dict[str, Any] = {
    "env_options": {"episodic_life": True, "reward_clip": True},
    "eval_interval": 250_000,
}
_NETWORK = {**_PROTOCOL, "hidden_sizes": (512,)}
_Q_LEARNING = {
    **_NETWORK,
    "buffer_size": 1_000_000,
    "warmup_steps": 20_000,
    "learning_rate": 1e-4,
    "learning_rate_half_life": 0,
    "epsilon_steps": 250_000,
}
_WHOLE_GAMES = {"whole_games": True, "reward_clip": False}
_OTHERS = ("lambda_dqn", "pqn", "dqn_rnn", "recurrent_sac", "reinforce", "a2c", "npg", "trpo")

TASK = Task(
    settings={
        **dict.fromkeys(_OTHERS, _PROTOCOL),
        "dqn": {
            **_Q_LEARNING,
            "num_envs": 8,
            "batch_size": 32,
            "updates_per_step": 0.25,
            "updates_at_once": 1,
            "target_tau": 0.002,
            "epsilon": 0.01,
        },
        "recurrent_dqn": {**_Q_LEARNING, "input_sizes": (512,), "updates_per_step": 1 / 64},
        "ppo": {
            **_NETWORK,
            "num_envs": 8,
            "rollout_length": 128,
            "minibatch_size": 256,
            "num_epochs": 4,
            "learning_rate": 2.5e-4,
            "learning_rate_steps": 10_000_000,
            "importance_ratio_clipping": 0.1,
            "entropy_regularization": 0.01,
            "normalize_advantages": True,
        },
    },
    held_out=_WHOLE_GAMES,
    validation=_WHOLE_GAMES,
)
