<annotation>
<filename>train04.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>blue</name><bndbox><xmin>8</xmin><ymin>23</ymin><xmax>39</xmax><ymax>57</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>67</xmin><ymin>3</ymin><xmax>93</xmax><ymax>28</ymax></bndbox></object>
</annotation>
