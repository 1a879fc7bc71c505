<annotation>
<filename>train11.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>red</name><bndbox><xmin>10</xmin><ymin>36</ymin><xmax>40</xmax><ymax>66</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>81</xmin><ymin>39</ymin><xmax>107</xmax><ymax>65</ymax></bndbox></object>
</annotation>
