"""Earlier releases of TensorFlow Lite."""
