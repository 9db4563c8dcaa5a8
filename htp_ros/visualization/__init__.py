"""The animation, the HTML report, and the shapes and colours that RViz markers also use."""
