# The settings of scripts/train_weights.py, with the credits of the shipped weights' training data.
preset: robot
pretrain: {epochs: 12, batch_size: 64, precision: mixed}
train: {epochs: 52, batch_size: 512, learning_rate: 3e-3, rare: 1.2, precision: mixed}
terms: >-
  Trained on ETH (Pellegrini, Ess, Schindler and Van Gool, ICCV 2009; no licence stated), UCY
  (Lerner, Chrysanthou and Lischinski, 2007; free to use with credit), THÖR (Rudenko et al., RA-L
  2020), NavWareSet (Brayan et al., IJRR 2025; no licence stated), the Edinburgh Informatics Forum
  (Majecka, 2009; no licence stated), the laboratory crowds of Forschungszentrum Jülich (quoted by
  others as CC BY 4.0), the Motion Matching capture by the Contributors to the Open 3D Engine
  (Apache-2.0 or MIT), Xsens capture by Jose Luis Ponton and others (from MIT-licensed
  repositories), and CMU motion capture (free for all uses but resale). The data used in this
  project was obtained from mocap.cs.cmu.edu. The database was created with funding from NSF
  EIA-0196217.
