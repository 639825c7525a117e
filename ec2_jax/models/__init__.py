"""The networks. Nothing here touches a file."""
