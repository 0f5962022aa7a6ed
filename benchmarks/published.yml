# Mean returns of 10 seeds, computed from the result files that their authors publish. None was run here.
steps: [50_000, 100_000, 300_000]
methods:
  SAC:
    source: github.com/dojeon-ai/SimbaV2, results/baseline/sac.csv
    HalfCheetah-v4: [4212, 6156, 8593]
    Hopper-v4: [530, 1103, 2160]
    Walker2d-v4: [384, 690, 2470]
    Ant-v4: [448, 747, 3532]
    Humanoid-v4: [481, 632, 3015]
  CrossQ:
    source: github.com/dojeon-ai/SimbaV2, results/baseline/crossq.csv
    HalfCheetah-v4: [6345, 8112, 10012]
    Hopper-v4: [1421, 2764, 2644]
    Walker2d-v4: [1096, 3914, 5941]
    Ant-v4: [836, 2299, 5712]
    Humanoid-v4: [968, 2603, 9039]
  SimbaV2:
    source: github.com/dojeon-ai/SimbaV2, results/simbaV2_utd2.csv
    HalfCheetah-v4: [5887, 7328, 9892]
    Hopper-v4: [1050, 2821, 3502]
    Walker2d-v4: [601, 3023, 5499]
    Ant-v4: [1495, 3881, 6200]
    Humanoid-v4: [530, 1329, 7012]
  XQC:
    source: github.com/danielpalenicek/xqc, results/xqc.csv
    HalfCheetah-v4: [6754, 8597, 10622]
    Hopper-v4: [2735, 2828, 3580]
    Walker2d-v4: [2374, 3612, 5668]
    Ant-v4: [1249, 3018, 4892]
    Humanoid-v4: [486, 3265, 9088]
