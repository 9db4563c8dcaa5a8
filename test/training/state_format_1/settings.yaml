model: {skeleton: linear, encoder_width: 4, width: 4, feed_forward: 16, head_width: 4, heads: 1,
        cross_layers: 1, social_layers: 1, modes: 2, building: false, skeleton_check: false}
train: {epochs: 1, batch_size: 16, degrade: false}
