<annotation>
<filename>val02.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>red</name><bndbox><xmin>13</xmin><ymin>40</ymin><xmax>42</xmax><ymax>86</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>79</xmin><ymin>40</ymin><xmax>107</xmax><ymax>83</ymax></bndbox></object>
</annotation>
