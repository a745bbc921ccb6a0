# A first sweep, which needs no dataset from the hub: the control against two ratios.
ratio: 0,0.5,1
seed: 0,1
scale: laptop
generations: 10
