"""The law of a real pendulum, as a small transformer learns it: python real_pendulum.py pendulum.mat [SEED]

The recording is by Kaheman et al. (arXiv:2205.06231; github.com/dynamicslab/MultiArm-Pendulum, MIT licence).
"""

import sys

from scipy.io import loadmat

import interp_physics as ip

recording = loadmat(sys.argv[1])
seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
angles = [piece[0] for name in ("Y_id", "Y_vad") for piece in recording[name].ravel()]  # measured at 1 kHz
data = ip.from_arrays({"theta": angles}, coordinates=["theta"], rate=1000, dt=0.04, steps=46)
training, test = ip.split(data, seed=seed)

config = ip.variant("self-taught", context=2, n_layers=2, d_model=32)  # two angles are the whole state
model = ip.train(config, world=training, recipe=ip.recipe("precise", steps=1500), seed=seed).model
law = ip.force_law(model, test, seed=seed)
print(law.summary)
print(law.table.dropna(subset="term")[["term", "value", "low", "high"]].to_string(index=False))
