"""From a graph of Dynamo's or of torch.export's to the layers of the C++ network."""
