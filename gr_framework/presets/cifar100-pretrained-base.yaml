# CIFAR-100 in ten tasks, with a Gaussian for each class over the features of a frozen DINOv2-base.
preset: cifar100-pretrained
timm: {model: vit_base_patch14_dinov2.lvd142m, size: 196}
mixture.rank: 64
