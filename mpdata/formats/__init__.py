"""From bytes to arrays: audio, images, arrays and list files. Nothing here imports torch."""
