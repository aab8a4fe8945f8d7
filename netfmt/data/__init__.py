"""What people feed a model: arrays, images, and the dataset files of Neural Network Console."""
