"""Packaging. BUILD_NOTES.md gives the reason for each version bound."""

from pathlib import Path

from setuptools import find_packages, setup

EXTRAS = {
    "gymnasium": ["gymnasium>=1.0"],
    "envpool": ["envpool>=1.2.5", "gymnasium>=1.0"],
    "popgym": ["popgym>=1.0.7"],
    "minatar": ["minatar>=1.0.15", "gymnasium>=1.0"],
    # From 3.1 on it brings pygame-ce, which overwrites the files of the pygame that TF-Agents pins.
    "minigrid": ["minigrid>=2.1,<3.1", "gymnasium>=1.0"],
    "minari": ["minari[hdf5]>=0.5.3", "gymnasium>=1.0"],
    "robotics": ["gymnasium-robotics>=1.4", "mujoco<3.12"],
    "reverb": ["dm-reverb==0.14.0", "tensorflow~=2.15.0"],
    # From 26 on it fails to import beside NumPy 1, and does not tell the installer so.
    "parquet": ["pyarrow>=14,<26"],
    "gpu": ["tensorflow[and-cuda]>=2.15.1; sys_platform == 'linux'"],
    "onnx": ["tf2onnx>=1.17", "onnxruntime>=1.18"],
    "optuna": ["optuna>=4.3"],
    "reports": ["matplotlib>=3.7", "scipy>=1.11"],
}
EXTRAS["test"] = [
    *EXTRAS["gymnasium"],
    *EXTRAS["minari"],
    *EXTRAS["onnx"],
    *EXTRAS["optuna"],
    *EXTRAS["parquet"],
    *EXTRAS["reports"],
    "ai-edge-litert>=2.0; sys_platform != 'darwin' or platform_machine != 'x86_64'",
    "hypothesis>=6.100",
    "pytest>=8",
    "pytest-xdist>=3.5",
]

setup(
    name="tfa-ext",
    version="0.3.0",
    description="Episodic and sequence replay, recurrent agents and training tools for TF-Agents",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    packages=find_packages(include=["tfa_ext*"]),
    package_data={"tfa_ext": ["py.typed"]},
    python_requires=">=3.10",
    install_requires=[
        "tensorflow>=2.15,<2.23",
        "tf-agents==0.19.0",
        "tf-keras>=2.15,<2.23",
        "tensorboard>=2.15",
        "numpy>=1.24,<2.4",
        "gym==0.23.0",
        "absl-py>=1.0",
        "cloudpickle>=2.0",
        "gin-config>=0.5",
        "filelock>=3.12",
        "lazy-loader>=0.4",
        "loky>=3.4",
        "pandas>=2.1",
        "pillow>=9.1",
        "psutil>=5.9",
        "tqdm>=4.60",
    ],
    extras_require=EXTRAS,
    entry_points={
        "console_scripts": [
            f"tfa-{name}=tfa_ext.cli.{module}:run"
            for name, module in [
                ("train", "train"),
                ("eval", "evaluate"),
                ("sweep", "sweep"),
                ("report", "report"),
            ]
        ]
    },
)
